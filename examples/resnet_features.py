"""Boost stumps on the features of a pretrained ResNet, passed as torch tensors.

Needs `pip install torch transformers mlxtend`. The first run downloads the network from Hugging Face
(about 100 MB). With a CUDA build of torch and CuPy, the features stay on the GPU.
"""

import torch
from mlxtend.data import mnist_data
from sklearn.model_selection import train_test_split
from transformers import AutoModel

from gpuboost import AdaBoostClassifier

# The network was trained on ImageNet colours, standardised by these.
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@torch.inference_mode()
def embed(network, images, size):
    """Return (n, n_channels) pooled features of (n, height, width) grey images from 0 to 1."""
    mean, deviation = (images.new_tensor(values).view(3, 1, 1) for values in (MEAN, DEVIATION))
    batches = (
        torch.nn.functional.interpolate(batch[:, None], size, mode="bilinear") for batch in images.split(50)
    )
    return torch.cat([network((batch - mean) / deviation).pooler_output.flatten(1) for batch in batches])


def main(name="microsoft/resnet-50", n_train=400, n_test=200, size=112, n_estimators=200):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = AutoModel.from_pretrained(name).to(device).eval()
    pixels, digits = mnist_data()
    images = torch.tensor(pixels / 255, dtype=torch.float32, device=device).view(-1, 28, 28)
    train, test = train_test_split(
        range(len(digits)), train_size=n_train, test_size=n_test, stratify=digits, random_state=0
    )

    accuracy = {}
    for kind, describe in {"pixels": lambda x: x.flatten(1), name: lambda x: embed(network, x, size)}.items():
        X_train, X_test = describe(images[train]), describe(images[test])
        model = AdaBoostClassifier(n_estimators=n_estimators).fit(X_train, digits[train])
        accuracy[kind] = model.score(X_test, digits[test])
        print(f"{kind}: {X_train.shape[1]:,} features, test accuracy {accuracy[kind]:.1%} on {model.device_}")
    return accuracy


if __name__ == "__main__":
    main()
