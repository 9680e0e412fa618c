"""The sum over cluster classes, quadrature nodes and classes."""
