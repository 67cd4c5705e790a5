"""Solvers: minimisation, curve fitting and differential equations."""

from ccvnn.solvers.curves import curve_fit
from ccvnn.solvers.minima import minimize
from ccvnn.solvers.ode import odeint

__all__ = ["curve_fit", "minimize", "odeint"]
