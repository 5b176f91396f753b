"""Finds the shortest path between two points, given in the network's CRS, and saves its roads.

python examples/route.py demo/roads.gpkg 330000,4689925 330700,4689475 demo/route.gpkg
"""

import sys
from itertools import pairwise

import networkx
import shapely

import roadextract

if len(sys.argv) != 5:
    sys.exit(__doc__)
roads, *points, output = sys.argv[1:]
network = roadextract.RoadNetwork.open(roads)
nodes, graph = network.nodes, network.to_networkx()
endpoints = shapely.points([[float(number) for number in point.split(",")] for point in points])
start, stop = nodes.node_id.iloc[nodes.sindex.nearest(endpoints, return_all=False)[1]]
if start == stop:
    sys.exit(f"Both points are nearest to node {start}. The network spans {nodes.total_bounds.tolist()}.")
try:
    path = networkx.shortest_path(graph, start, stop, weight="length")
except networkx.NetworkXNoPath:
    sys.exit("No road joins these points. A larger --max-gap may close the gap between them.")

# Two roads can join the same two nodes.
edges = [min(graph[u][v].values(), key=lambda road: road["length"]) for u, v in pairwise(path)]
route = network.roads.set_index("edge_id").loc[[road["edge_id"] for road in edges]]
route.to_file(output, layer="route")
print(f"{route.length_m.sum():.0f} m along {len(route)} roads")
