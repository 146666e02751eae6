"""What is known of other libraries' models, as the rules show it."""

import pytest

IMPORTS = "import timm, torchvision, transformers\n"
TRAINING = """
optimizer = torch.optim.SGD(model.parameters())
model.train()
for x, labels in data:
    optimizer.zero_grad()
    F.cross_entropy(model(x), labels).backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        model(x)
"""


@pytest.mark.parametrize(
    ("making", "follows_mode"),
    [
        ("torchvision.models.resnet18(weights='DEFAULT')", True),
        ("torchvision.models.resnet18(); model.fc = nn.Linear(512, 2)", True),
        ("torchvision.models.resnet18(norm_layer=Frozen)", False),
        ("torchvision.models.vgg16()", True),
        ("torchvision.models.vgg16(); model.classifier = nn.Linear(25088, 2)", False),
        ("torchvision.models.vit_b_16()", False),
        ("timm.create_model('tf_efficientnet_b0.ns_jft_in1k')", True),
        ("timm.create_model('resnet50_gn')", False),
        ("timm.create_model(name)", False),
        ("transformers.BertForSequenceClassification.from_pretrained(name)", True),
        ("transformers.BertModel.from_pretrained(name, hidden_dropout_prob=0)", False),
        ("transformers.AutoModel.from_pretrained(name)", False),
        ("nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 1), 2)", True),
        ("nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 1, dropout=0.0), 2)", False),
    ],
)
def test_which_models_follow_the_mode(program, making, follows_mode):
    assert program.codes(f"{IMPORTS}model = {making}{TRAINING}") == ["GRD407"] * follows_mode


def test_a_head_that_is_put_in_gives_the_result(program):
    head = "model.fc = nn.Sequential(nn.Linear(512, 2), nn.Softmax(1))"
    text = f"{IMPORTS}model = torchvision.models.resnet18()\n{head}\nF.cross_entropy(model(x), y)"
    assert program.codes(text) == ["GRD801"]


@pytest.mark.parametrize(
    ("layer", "codes"),
    [
        ("GraphConv(4, 2, activation=nn.Softmax(1))", ["GRD801"]),
        ("RelGraphConv(4, 2, 3, activation=partial(F.softmax, dim=1), dropout=0)", ["GRD801"]),
        ("RelGraphConv(4, 2, 3, activation=partial(F.log_softmax, dim=1))", []),
        ("SAGEConv(4, 2, 'mean', activation=nn.Softmax(1), norm=nn.LayerNorm(2))", []),
        ("GINConv(activation=nn.Softmax(1), **options)", []),
    ],
)
def test_a_graph_layer_ends_in_its_activation(program, layer, codes):
    imports = "import dgl\nfrom functools import partial\n"
    text = f"{imports}model = dgl.nn.{layer}\nF.cross_entropy(model(graph, x), y)"
    assert program.codes(text) == codes


def test_a_pretrained_model_starts_in_eval_mode(program):
    text = f"{IMPORTS}model = transformers.BertModel.from_pretrained(name)\nmodel(x).backward()"
    modes = (event for event in program.facts(text).events if event.kind == "mode")
    assert [event.value.value for event in modes] == [False]


FINE_TUNING = """
optimizer = transformers.AdamW(model.parameters())
for batch in data:
    optimizer.zero_grad()
    model(batch).loss.backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("afterwards", "codes"),
    [
        ("", ["GRD407"]),
        ("model.train()", []),
        ("model.eval()", []),
        ("model.requires_grad_(False)", []),
    ],
)
def test_fine_tuning_needs_a_call_of_train(program, afterwards, codes):
    making = "model = transformers.AutoModelForMaskedLM.from_pretrained('bert-base-uncased')"
    assert program.codes(f"{IMPORTS}{making}\n{afterwards}{FINE_TUNING}") == codes


def test_the_optimizer_of_transformers_does_not_clear(program):
    training = FINE_TUNING.replace("optimizer.zero_grad()", "pass")
    assert program.codes(f"{IMPORTS}model = nn.Linear(2, 2){training}") == ["GRD701"]


@pytest.mark.parametrize(("indent", "codes"), [(4, ["GRD703"]), (8, [])])
def test_a_schedule_with_warmup_counts_batches(program, indent, codes):
    text = f"""{IMPORTS}
def fit(model, data, epochs):
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, len(data) * epochs)
    for epoch in range(epochs):
        for batch in data:
            optimizer.zero_grad()
            model(batch).loss.backward()
            optimizer.step()
    {" " * indent}schedule.step()
"""
    assert program.codes(text) == codes


@pytest.mark.parametrize(
    ("use", "codes"),
    [
        ("F.nll_loss(model(x), y)", ["GRD802"]),
        ("model.fc = head(); F.nll_loss(model(x), y)", []),
        ("model.forward = other; F.nll_loss(model(x), y)", []),
        ("model.layer1.requires_grad = False", ["GRD514"]),
        ("model.token.requires_grad = False", []),
    ],
)
def test_the_scores_and_parts_of_a_resnet(program, use, codes):
    assert program.codes(f"{IMPORTS}model = torchvision.models.resnet18()\n{use}") == codes


@pytest.mark.parametrize(
    ("last_layer", "start", "codes"),
    [
        ("nn.Dropout()", "model.train()", []),
        ("nn.Dropout()", "pass", ["GRD407"]),
        ("nn.Softmax(1)", "pass", ["GRD801"]),
    ],
)
def test_a_model_is_followed_through_accelerate(program, last_layer, start, codes):
    text = f"""
    import accelerate
    accelerator = accelerate.Accelerator()
    model = nn.Sequential(nn.Linear(4, 3), {last_layer})
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters()))
    for x, labels in data:
        {start}
        accelerator.backward(F.cross_entropy(model(x), labels))
        optimizer.step()
        optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            model(x)
    """
    assert program.codes(text) == codes


def test_a_model_from_a_factory_in_another_file_is_followed(program):
    text = """
    import nets
    model = nets.build()
    model.load_state_dict(torch.load(path))
    with torch.no_grad():
        print(model(x).argmax(1))
    """
    nets = "def build():\n    return nn.Sequential(nn.Linear(4, 3), nn.Dropout())"
    assert program.codes(text, nets=nets) == ["GRD406"]


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        ("pass", ["GRD802"]),
        ("setattr(model, name, head)", []),
        ("model.add_module(name, head)", []),
        ("model._modules[name] = head", []),
    ],
)
def test_a_head_may_be_replaced_under_a_computed_name(program, change, codes):
    text = f"""
    import torchvision
    class Classifier(nn.Module):
        def __init__(self, name, head):
            super().__init__()
            self.body = model = torchvision.models.resnet18()
            {change}
        def forward(self, x):
            return self.body(x)
    F.nll_loss(Classifier(name, head)(x), labels).backward()
    """
    assert program.codes(text) == codes
