"""Download the pretrained models that the bundled adapters and the tests need into the Hugging Face cache."""

from huggingface_hub import snapshot_download

from cntrl.config.settings import BUNDLED_MODELS, ModelSettings

CHAT_TEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

if __name__ == "__main__":
    model_names = {CHAT_TEST_MODEL}
    for settings in map(ModelSettings.load_from_directory, BUNDLED_MODELS.values()):
        model_names |= {settings.base, settings.encoder, settings.scorer}
    for model_name in sorted(model_names):
        snapshot_download(model_name, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="onnx/*")
