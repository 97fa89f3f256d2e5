"""Downloads the models that tests use. Prints the value of TENSORWIRE_MODELS, or with "onnx" of TENSORWIRE_ONNX_MODEL."""
import os
import sys

from huggingface_hub import hf_hub_download

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k", "openai-community/gpt2"]

if sys.argv[1:] == ["onnx"]:
    print(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
else:
    print(os.pathsep.join(hf_hub_download(model, "model.safetensors") for model in MODELS))
