"""Downloads the models that models.test.js sends, and prints their paths as TENSORWIRE_MODELS takes them."""
import os

from huggingface_hub import hf_hub_download

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"]

print(os.pathsep.join(hf_hub_download(model, "model.safetensors") for model in MODELS))
