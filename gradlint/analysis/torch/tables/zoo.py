"""Well-known models of other libraries."""

from typing import NamedTuple

from gradlint.analysis.torch.tables.words import words

BATCH_NORM, DROPOUT = "batch norm", "dropout"


class Family(NamedTuple):
    """`follows_mode` is what the body holds; `head_drops` whether the `head` has dropout too."""

    follows_mode: str
    head: str = ""
    head_drops: bool = False


# By a pattern for the function in `torchvision.models`.
TORCHVISION = {
    r"(resnet|resnext|wide_resnet|regnet_|shufflenet_)\w+": Family(BATCH_NORM, "fc"),
    r"googlenet|inception_v3": Family(BATCH_NORM),
    r"densenet\d+": Family(BATCH_NORM, "classifier"),
    r"(mobilenet_|efficientnet_|mnasnet)\w+|vgg\d+_bn": Family(BATCH_NORM, "classifier", True),
    r"vgg\d+|alexnet": Family("", "classifier", True),
    r"squeezenet1_[01]": Family("", "classifier", True),
    r"vit_[blh]_\d+": Family("", "heads"),
}
# By a pattern for the name that `timm.create_model` is given, without its tag.
TIMM = {
    r"(se|wide_)?resne[xs]?t\d+[a-z]?(_\d+x\d+d)?": Family(BATCH_NORM),
    r"densenet\d+|inception_v[34]|regnet[xy]_\d+": Family(BATCH_NORM),
    r"(tf_)?efficientnet(_b\d|v2_[sml])(_ns|_ap)?": Family(BATCH_NORM),
    r"mobilenetv2_\d+|mobilenetv3_(small|large)_\d+": Family(BATCH_NORM),
}
# The classes of transformers whose `from_pretrained` gives a model.
PRETRAINED = r"(?!TF|Flax)(\w+Model|AutoModel\w*|\w+For[A-Z]\w+)"
# Those of them with dropout in their usual configuration.
PRETRAINED_WITH_DROPOUT = r"(Bert|Roberta|XLMRoberta|DistilBert|Electra|GPT2|T5|Bart)(Model|For\w+)"
# The same for the `Auto` classes, by the name of the checkpoint.
CHECKPOINTS_WITH_DROPOUT = r"([\w-]+/)?(bert|roberta|xlm-roberta|distilbert)-(base|large)[\w-]*"
# The functions of transformers that give a `LambdaLR`.
SCHEDULES = r"get_\w+_schedule_with_warmup"
# Attributes that are modules with weights in each of these models that has them.
PARTS = words("features layer1 layer2 layer3 layer4 conv1 bn1 fc classifier embeddings encoder")
# DGL's layers that apply their `activation` last, each with the option that would follow it.
ACTIVATED_LAST = {"GraphConv": "", "TAGConv": "", "RelGraphConv": "dropout", "SAGEConv": "norm"}
