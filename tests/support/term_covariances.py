"""The prior covariances of a map's and a walk's effects, written densely from their definitions."""

import numpy as np
from scipy import linalg

#: Two connected parts, and two islands.
MAP = {
    "A": ["B", "C"],
    "B": ["A", "C"],
    "C": ["A", "B", "D"],
    "D": ["C"],
    "E": ["F"],
    "F": ["E", "G"],
    "G": ["F"],
    "H": [],
    "I": [],
}


def _scaled_field(areas, neighbors):
    borders = np.array([[other in neighbors[area] for other in areas] for area in areas], dtype=float)
    covariance = np.linalg.pinv(np.diag(borders.sum(axis=1)) - borders, rtol=1e-10)
    return covariance / np.exp(np.log(covariance.diagonal()).mean()) if len(areas) > 1 else np.eye(1)


def bym2_covariance(tau, phi, parts=("ABCD", "EFG", "H", "I"), neighbors=MAP):
    field = linalg.block_diag(*(_scaled_field(part, neighbors) for part in parts))
    return tau**2 * ((1 - phi) * np.eye(len(field)) + phi * field)


def walk_covariance(fitted, times):
    """Return that of Brownian motion at the sorted ``times``, less its mean over the ``fitted`` ones."""
    brownian = (np.minimum.outer(times, times) - times[0]) / np.median(np.diff(fitted))
    centring = np.eye(len(times)) - np.isin(times, fitted) / len(fitted)
    return centring @ brownian @ centring.T
