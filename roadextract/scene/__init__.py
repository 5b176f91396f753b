"""Reading of rasters as one 8-bit RGB mosaic with square ground pixels.

`plan.plan_scene` derives a plan from the file headers, and `scene.open_scene` reads its pixels.
"""
