from .api.compare import compare as compare
from .api.comparison import Comparison as Comparison
from .api.evaluate import evaluate as evaluate
from .api.info import info as info
from .api.network import RoadNetwork as RoadNetwork
from .api.predict import predict as predict
from .api.predict_photo import predict_photo as predict_photo
from .api.train import train as train
from .api.update import UpdatedMap as UpdatedMap
from .api.update import update as update
from .api.vectorize import vectorize as vectorize
from .errors import RoadExtractError as RoadExtractError
from .io.vectors import VectorSource as VectorSource
from .model.store import load_model as load_model

__version__: str
