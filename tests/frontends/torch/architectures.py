"""Compares a model of the transformers library with eager mode: `architectures.py NAME tiny|pretrained`.

It is a script because transformers needs an environment of its own.
"""

import sys

import torch
import transformers as hf

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
TINY = {
    "sentence-transformers/all-MiniLM-L6-v2": hf.BertConfig(**SMALL, vocab_size=200),
    "microsoft/resnet-50": hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2], num_labels=5),
    "google/vit-base-patch16-224": hf.ViTConfig(**SMALL, num_labels=5),
    "google-t5/t5-small": hf.T5Config(vocab_size=200, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4),
    "HuggingFaceTB/SmolLM2-135M-Instruct": hf.LlamaConfig(
        **SMALL, num_key_value_heads=2, vocab_size=200, initializer_range=0.3
    ),
}


def strictly(function):
    return torch.compile(function, backend="tensorweld", options={"strict": True})


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 :] = 0
    return {"input_ids": torch.randint(5, 200, (batch, length)), "attention_mask": mask}


def assert_close(actual, expected, scale=None):
    scale = expected.abs().max().item() if scale is None else scale
    torch.testing.assert_close(actual, expected, rtol=2e-4, atol=2e-4 * scale)


def check_forward(model, *calls):
    compiled = strictly(model)
    with torch.no_grad():
        for inputs in calls:
            assert_close(compiled(**inputs)[0], model(**inputs)[0])


def check_gradients(model, inputs):
    def gradients(forward):
        result = forward(**inputs)[0]
        loss = (result * torch.linspace(-1, 1, result.numel()).reshape(result.shape)).sum()
        return torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)

    pairs = [pair for pair in zip(gradients(strictly(model)), gradients(model)) if pair[1] is not None]
    largest = max(expected.abs().max().item() for _, expected in pairs)
    for actual, expected in pairs:  # That of a key's bias is zero, but for rounding.
        assert_close(actual, expected, max(expected.abs().max().item(), 1e-2 * largest))


def encoder(load):
    model = load(hf.AutoModel)
    check_forward(model, text(2, 12), text(3, 21), text(4, 7))
    check_gradients(model, text(2, 12))


def resnet(load):
    model = load(hf.AutoModelForImageClassification)
    check_forward(model, {"pixel_values": torch.randn(1, 3, 64, 80)})
    check_gradients(model, {"pixel_values": torch.randn(2, 3, 64, 64)})


def vision_transformer(load):
    check_forward(load(hf.AutoModelForImageClassification), {"pixel_values": torch.randn(2, 3, 224, 224)})


def translator(load):
    check_forward(load(hf.AutoModelForSeq2SeqLM), {**text(2, 12), "decoder_input_ids": torch.randint(200, (2, 5))})


def generator(load):
    model, prompt = load(hf.AutoModelForCausalLM), {name: each[:1] for name, each in text(2, 9).items()}
    expected = model.generate(**prompt, min_new_tokens=12, max_new_tokens=12, do_sample=False)
    model.forward = strictly(model.forward)
    assert model.generate(**prompt, min_new_tokens=12, max_new_tokens=12, do_sample=False).tolist() == expected.tolist()
    assert len(expected[0, 9:].unique()) > 1


CHECKS = dict(zip(TINY, (encoder, resnet, vision_transformer, translator, generator)))

if __name__ == "__main__":
    name, size = sys.argv[1:]
    torch.manual_seed(0)
    if size == "tiny":
        CHECKS[name](lambda kind: kind.from_config(TINY[name]).eval())
    else:
        CHECKS[name](lambda kind: kind.from_pretrained(name, dtype=torch.float32))
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"] > 0
