"""Finds the roads of a scene, and saves a figure of them over the imagery.

python examples/predict_and_plot.py demo/town.tif demo/town-roads.pdf
"""

import sys

import roadextract

if len(sys.argv) != 3:
    sys.exit(__doc__)
scene, figure = sys.argv[1:]
network = roadextract.predict(scene)
axes = network.plot()
axes.set_title(f"{network.length_km:.1f} km of road")
axes.figure.savefig(figure, dpi=150, bbox_inches="tight")
print(network.roads.drop(columns="geometry").head())
