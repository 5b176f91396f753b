"""The metadata keys under which outputs store their run metadata and checksum."""

METADATA_KEY = "ROADEXTRACT"
"""The GDAL metadata item that holds the run metadata, as JSON."""
CHECKSUM_KEY = "ROADEXTRACT_SEAL"
"""The item that holds the output's checksum. GeoJSON and Shapefiles store it in the run metadata."""
