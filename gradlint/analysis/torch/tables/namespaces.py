"""Where things live in torch and the libraries around it."""

from gradlint.analysis.torch.tables import cuts, dtypes, layers, ops
from gradlint.analysis.torch.tables.words import words

ALIASES = {
    "torch.autograd.gradcheck.gradcheck": "torch.autograd.gradcheck",
    "torch.autograd.gradcheck.gradgradcheck": "torch.autograd.gradgradcheck",
    "torch.testing._internal.common_utils.gradcheck": "torch.autograd.gradcheck",
    "torch.testing._internal.common_utils.gradgradcheck": "torch.autograd.gradgradcheck",
    "torch.autograd.function.Function": "torch.autograd.Function",
    "torch.autograd.variable.Variable": "torch.autograd.Variable",
    "torch.autograd.no_grad": "torch.no_grad",
    "torch.autograd.enable_grad": "torch.enable_grad",
    "torch.autograd.set_grad_enabled": "torch.set_grad_enabled",
    "torch.autograd.inference_mode": "torch.inference_mode",
    "torch.nn.parameter.Parameter": "torch.nn.Parameter",
    "torch.nn.parameter.Buffer": "torch.nn.Buffer",
    "torch.functional.F": "torch.nn.functional",
    "numpy.double": "numpy.float64",
    "numpy.single": "numpy.float32",
    "numpy.half": "numpy.float16",
} | {
    f"torch.{alias}": f"torch.{dtype}"
    for alias, dtype in dtypes.CAST_METHODS.items()
    if alias not in ("byte", "char")
}

_FUNCTIONAL = words(
    "relu leaky_relu softmax log_softmax pad linear gumbel_softmax scaled_dot_product_attention"
).union(
    ops.DROPOUTS,
    ops.INACTIVE_BY_DEFAULT,
    ops.MAX_POOLS,
    ops.FRACTIONAL_POOLS,
    ops.CONVOLUTIONS,
    ops.ELEMENTWISE_LOSSES,
)
# The names that matter among those that `from ... import *` binds.
STAR_IMPORTS = {
    "torch": words(
        "Tensor from_numpy matmul einsum log sqrt clamp where softmax relu cat stack no_grad"
    ).union(
        ops.FACTORIES, ops.LIKE_FACTORIES, dtypes.ALL, words("FloatTensor DoubleTensor double")
    ),
    "torch.nn": words("Module Parameter").union(layers.LAYERS, layers.CONTAINERS),
    "torch.nn.functional": _FUNCTIONAL,
    "torch.distributions": cuts.REPARAMETERISED.union(
        cuts.WRAPPING_DISTRIBUTIONS, words("Bernoulli Categorical OneHotCategorical")
    ),
    "torch.distributions.normal": words("Normal"),
    "torch.distributions.multivariate_normal": words("MultivariateNormal"),
    "torch.distributions.categorical": words("Categorical"),
    "torch.autograd": words("Function Variable grad gradcheck gradgradcheck"),
    "torch.autograd.gradcheck": words("gradcheck gradgradcheck"),
}

FUNCTION_BASES = words("torch.autograd.Function torch.autograd.function.InplaceFunction")

# Outside subclasses of Module: for each package, a pattern for their names.
MODULE_BASES = {
    "lightning": "LightningModule",
    "pytorch_lightning": "LightningModule",
    "transformers": r"\w*PreTrainedModel|GradientCheckpointingLayer",
    "fairseq": r"(Base)?(Fairseq|Transformer)\w*(Model|Encoder|Decoder|Criterion)(Base)?",
    "diffusers": "ModelMixin",
    "torch_geometric": "MessagePassing",
    "mmengine": "BaseModule|BaseModel",
    "mmcv": "BaseModule",
    "torch": "Module|ScriptModule",
}
# The same for those that always have weights.
LAYERS_WITH_WEIGHTS = {
    "transformers": (
        r"(?!Auto|TF|Flax)\w+"
        r"(Model|coderLayer|Attention|MLP|For\w*(LM|Classification|Generation|Answering))"
    ),
    "torchvision": "ResNet|VGG|DenseNet|AlexNet|VisionTransformer|BasicBlock|Bottleneck",
    "torch_geometric": r"(GCN|GAT|GATv2|SAGE|Graph|Cheb|Transformer|RGCN|SG|TAG)Conv|Linear",
    "dgl": r"(Graph|GAT|GATv2|SAGE|Cheb|RelGraph|SG|TAG)Conv",
}
# A class that has a base from one of these, and a `forward`, is a Module.
MODEL_LIBRARIES = words("transformers fairseq diffusers timm torch_geometric mmengine mmcv dgl")

# torch's decorators that leave a function's arguments and result as they are, by their last name.
TRANSPARENT_DECORATORS = words(
    """no_grad enable_grad inference_mode autocast script script_method export ignore unused compile
    once_differentiable custom_fwd custom_bwd"""
)
# They give back what does the work of the function or module that they are given.
WRAPPERS = words(
    """torch.jit.script torch.compile torch.nn.DataParallel torch.nn.parallel.DataParallel
    torch.nn.parallel.DistributedDataParallel torch.nn.parallel.distributed.DistributedDataParallel
    torch.nn.SyncBatchNorm.convert_sync_batchnorm"""
)
# The operations that make loaders and samplers, which stay opaque values.
LOADERS = words("utils.data.DataLoader utils.data.dataloader.DataLoader")
DISTRIBUTED_SAMPLERS = words(
    "utils.data.DistributedSampler utils.data.distributed.DistributedSampler"
)
BATCH_SAMPLERS = words("utils.data.BatchSampler utils.data.sampler.BatchSampler")
SCALERS = words("torch.amp.GradScaler torch.cuda.amp.GradScaler torch.GradScaler")

OPTIMIZERS = words(
    "SGD Adam AdamW Adamax Adagrad Adadelta RMSprop Rprop LBFGS NAdam RAdam ASGD SparseAdam"
)
NUMPY_FLOAT64_FACTORIES = words(
    """zeros ones empty eye identity linspace random.rand random.randn random.random
    random.uniform random.normal random.standard_normal random.random_sample"""
)
