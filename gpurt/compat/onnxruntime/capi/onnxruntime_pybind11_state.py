"""Where onnxruntime defines its exceptions and its options."""

from gpurt.compat.onnxruntime._errors import EPFail as EPFail
from gpurt.compat.onnxruntime._errors import Fail as Fail
from gpurt.compat.onnxruntime._errors import InvalidArgument as InvalidArgument
from gpurt.compat.onnxruntime._errors import InvalidGraph as InvalidGraph
from gpurt.compat.onnxruntime._errors import InvalidProtobuf as InvalidProtobuf
from gpurt.compat.onnxruntime._errors import NoSuchFile as NoSuchFile
from gpurt.compat.onnxruntime._errors import NotImplemented as NotImplemented
from gpurt.compat.onnxruntime._options import ExecutionMode as ExecutionMode
from gpurt.compat.onnxruntime._options import ExecutionOrder as ExecutionOrder
from gpurt.compat.onnxruntime._options import GraphOptimizationLevel as GraphOptimizationLevel
from gpurt.compat.onnxruntime._options import RunOptions as RunOptions
from gpurt.compat.onnxruntime._options import SessionOptions as SessionOptions
from gpurt.compat.onnxruntime._providers import get_all_providers as get_all_providers
from gpurt.compat.onnxruntime._providers import get_available_providers as get_available_providers
from gpurt.compat.onnxruntime._session import ModelMetadata as ModelMetadata
from gpurt.compat.onnxruntime._session import NodeArg as NodeArg
from gpurt.compat.onnxruntime._values import OrtValue as OrtValue
from gpurt.compat.onnxruntime._values import OrtValueVector as OrtValueVector
from gpurt.errors import Error

# Programs catch these too, though nothing here raises them.
globals().update(
    (name, type(name, (Error,), {"__module__": __name__}))
    for name in (
        *("DeviceReset", "EngineError", "ModelLoadCanceled", "ModelLoaded"),
        *("ModelRequiresCompilation", "NoModel", "NotFound", "RuntimeException"),
    )
)
