"""The names that `--model` takes."""

import inspect
import pkgutil

from xsimgcl_tf.errors import InputError
from xsimgcl_tf.models import buir, dnn, dnn_ssl, gcn, lightgcn, mf, mixgcf, ncl, sgl, simgcl, xsimgcl
from xsimgcl_tf.models.base import Model

MODELS: dict[str, type[Model]] = {
    "xsimgcl": xsimgcl.XSimGCL,
    "simgcl": simgcl.SimGCL,
    "lightgcn": lightgcn.LightGCN,
    "sgl-nd": sgl.SGLNodeDropout,
    "sgl-ed": sgl.SGLEdgeDropout,
    "sgl-rw": sgl.SGLRandomWalk,
    "sgl-wa": sgl.SGLWithoutAugmentation,
    "ncl": ncl.NCL,
    "buir": buir.BUIR,
    "mixgcf": mixgcf.MixGCF,
    "dnn-ssl": dnn_ssl.DNNSSL,
    "mf": mf.MF,
    "gcn": gcn.GCN,
    "dnn": dnn.DNN,
    "mf-nbc": mf.MFWithContrast,
    "gcn-nbc": gcn.GCNWithContrast,
    "dnn-nbc": dnn.DNNWithContrast,
}


def resolve_model(model: str | type[Model]) -> tuple[str, type[Model]]:
    """Finds a model's name and class.

    Args:
        model: A key of `MODELS`, `package.module:Class`, or a class.

    Returns:
        The registered name or `package.module:Class`, and the class.

    Raises:
        InputError: The name is unknown or cannot be imported, or the class is not a complete subclass of `Model`.
    """
    model_class: object = model
    if isinstance(model, str):
        if model in MODELS:
            return model, MODELS[model]
        if ":" not in model:
            raise InputError(f"--model must be one of {', '.join(MODELS)}, or package.module:Class, not {model!r}.")
        try:
            model_class = pkgutil.resolve_name(model)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"--model={model} cannot be imported: {error}. Check the name and PYTHONPATH.") from error
    if not (inspect.isclass(model_class) and issubclass(model_class, Model)) or inspect.isabstract(model_class):
        raise InputError(f"--model={model} must subclass xsimgcl_tf.models.Model, with views, loss_terms and embed.")
    names = [name for name, registered_class in MODELS.items() if registered_class is model_class]
    return names[0] if names else f"{model_class.__module__}:{model_class.__qualname__}", model_class
