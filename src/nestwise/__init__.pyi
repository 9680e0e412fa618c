# Every public name and its home. Type checkers read this file, and so does __init__.py.

from nestwise.analysis.bootstrap import BootstrapTest as BootstrapTest
from nestwise.analysis.bootstrap import bootstrap_test as bootstrap_test
from nestwise.analysis.compare import compare as compare
from nestwise.analysis.describe import Description as Description
from nestwise.analysis.describe import describe as describe
from nestwise.analysis.enumeration import Enumeration as Enumeration
from nestwise.analysis.enumeration import choose_classes as choose_classes
from nestwise.analysis.priors import PriorSensitivity as PriorSensitivity
from nestwise.analysis.priors import prior_sensitivity as prior_sensitivity
from nestwise.analysis.side_by_side import SideBySide as SideBySide
from nestwise.analysis.side_by_side import side_by_side as side_by_side
from nestwise.analysis.three_step.calls import ThreeStep as ThreeStep
from nestwise.analysis.three_step.calls import class_outcomes as class_outcomes
from nestwise.analysis.three_step.calls import class_predictors as class_predictors
from nestwise.analysis.value_added import value_added as value_added
from nestwise.analysis.weighting import WeightCheck as WeightCheck
from nestwise.analysis.weighting import should_weight as should_weight
from nestwise.data.files.read import read as read
from nestwise.data.survey.description import Survey as Survey
from nestwise.errors import InputError as InputError
from nestwise.models.contextual.result import ContextualFit as ContextualFit
from nestwise.models.contextual.result import ContextualPosterior as ContextualPosterior
from nestwise.models.contextual.spec import contextual as contextual
from nestwise.models.glmm.result import GeneralisedFit as GeneralisedFit
from nestwise.models.glmm.spec import glmm as glmm
from nestwise.models.growth.result import GrowthFit as GrowthFit
from nestwise.models.growth.spec import growth as growth
from nestwise.models.lca.residuals import bivariate_residuals as bivariate_residuals
from nestwise.models.lca.result import LatentClassFit as LatentClassFit
from nestwise.models.lca.spec import lca as lca
from nestwise.models.lmm.result import MixedFit as MixedFit
from nestwise.models.lmm.result import MixedPosterior as MixedPosterior
from nestwise.models.lmm.spec import lmm as lmm
from nestwise.models.mixtures.result import MixtureFit as MixtureFit
from nestwise.report.summary import Table as Table
from nestwise.results.bayes import BayesFit as BayesFit
from nestwise.results.fit import Fit as Fit
from nestwise.results.result import Result as Result
from nestwise.studies.planning.result import Power as Power
from nestwise.studies.power import power as power
from nestwise.studies.results import Results as Results
from nestwise.studies.study import Study as Study

__version__: str
