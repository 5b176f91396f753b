"""From road probability to a routable graph: thin, trace, clean, bridge, measure."""

from roadextract.graph.extract import extract_graph
from roadextract.graph.roads import RoadGraph
from roadextract.graph.settings import GraphSettings

__all__ = ["GraphSettings", "RoadGraph", "extract_graph"]
