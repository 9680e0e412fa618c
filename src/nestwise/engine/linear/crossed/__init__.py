"""The linear mixed model whose groupings cross, or whose rows belong to several units of one."""
