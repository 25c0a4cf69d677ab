"""Policies and arms from other lines of research, written on klx's public names alone."""

from klx.contrib.duels import lb_sda, rb_sda
from klx.contrib.graphs import Graph, RankOne, rank_one
from klx.contrib.information import ids
from klx.contrib.neighbours import imed_ub
from klx.contrib.risk import CVaR, cvar, m_cvts
from klx.contrib.unimodal import osub, uts

__all__ = [
    "CVaR",
    "Graph",
    "RankOne",
    "cvar",
    "ids",
    "imed_ub",
    "lb_sda",
    "m_cvts",
    "osub",
    "rank_one",
    "rb_sda",
    "uts",
]
