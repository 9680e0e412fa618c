"""Simulated pupils who change teacher and school, and a dense second implementation of their model."""

import numpy as np
import pandas as pd


def movers(seed=0, districts=2, schools=3, teachers=2, pupils=5, years=3, moving=0.2, leaving=0.0):
    """A row per pupil and year. Counts are per unit above: ``teachers`` per school and year, ``pupils`` per teacher."""
    rng = np.random.default_rng(seed)
    n_schools = districts * schools
    n = n_schools * teachers * pupils
    school = np.arange(n) % n_schools
    truth = {
        "pupil": rng.normal(0, 0.8, n),
        "teacher": rng.normal(0, 0.5, n_schools * years * teachers),
        "school": rng.normal(0, 0.4, n_schools),
    }
    growth = rng.normal(0, 0.25, n)
    waves = []
    earlier = {f"t{year}": np.nan for year in range(years)}
    for year in range(years):
        nearby = school // schools * schools + rng.integers(schools, size=n)
        target = np.where(rng.random(n) < leaving, rng.integers(n_schools, size=n), nearby)
        school = np.where(rng.random(n) < moving * (year > 0), target, school)
        teacher = (school * years + year) * teachers + rng.integers(teachers, size=n)
        earlier[f"t{year}"] = teacher
        x = rng.normal(size=n)
        y = 0.5 * x + year * (0.3 + growth) + truth["pupil"] + truth["teacher"][teacher] + truth["school"][school]
        ids = {"pupil": np.arange(n), "teacher": teacher, "school": school, "district": school // schools}
        waves.append(pd.DataFrame({**ids, **earlier, "year": year, "x": x, "y": y + rng.normal(0, 0.6, n)}))
    data = pd.concat(waves).sample(frac=1, random_state=seed).reset_index(drop=True)
    return data, truth


def indicators(data, *columns, weights=None):
    """(rows, sorted ids), by a loop."""
    ids = sorted(set(data[list(columns)].stack().dropna()))
    matrix = np.zeros((len(data), len(ids)))
    for row, own in enumerate(data[list(columns)].to_numpy()):
        there = [(slot, unit) for slot, unit in enumerate(own) if unit == unit]
        for slot, unit in there:
            matrix[row, ids.index(unit)] += 1 / len(there) if weights is None else weights[slot]
    return matrix


class Dense:
    """The model at a fit's estimates. ``parts`` maps each grouping to its indicators and its terms."""

    def __init__(self, fit, data, parts, residual=None):
        from scipy.linalg import block_diag

        rows = fit.tidy()
        data = data.assign(Intercept=1.0)
        fixed = rows[rows["block"] == "fixed"]
        self.x = data[list(fixed["term"])].to_numpy()
        self.residuals = data["y"].to_numpy() - self.x @ fixed["estimate"].to_numpy()
        self.columns = {}
        zs, blocks = [], []
        for name, (units, terms) in parts.items():
            own = rows[rows["group"] == name].set_index("term")["estimate"]
            matrix = [[own[a] if a == b else own.get(f"{a},{b}", own.get(f"{b},{a}", 0)) for a in terms] for b in terms]
            blocks.append(np.kron(matrix, np.eye(units.shape[1])))
            for term in terms:
                self.columns[name, term] = sum(z.shape[1] for z in zs) + np.arange(units.shape[1])
                zs.append(units * data[[term]].to_numpy())
        self.z, self.g = np.hstack(zs), block_diag(*blocks)
        if residual is None:
            residual = rows.loc[rows["block"] == "residual", "estimate"].item() * np.eye(len(data))
        self.v = self.z @ self.g @ self.z.T + residual
        self.gain = np.linalg.solve(self.v, self.z @ self.g).T
        self.information = self.x.T @ np.linalg.solve(self.v, self.x)

    def loglik(self, reml):
        value = np.linalg.slogdet(2 * np.pi * self.v)[1] + self.residuals @ np.linalg.solve(self.v, self.residuals)
        return -(value + reml * np.linalg.slogdet(self.information / (2 * np.pi))[1]) / 2

    @property
    def effects(self):
        return self.gain @ self.residuals

    @property
    def posterior(self):
        return self.g - self.gain @ self.z @ self.g
