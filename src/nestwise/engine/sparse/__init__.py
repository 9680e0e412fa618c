"""Large symmetric matrices that are mostly zero: their Cholesky factor, and the entries of their inverse."""
