"""Sentence embeddings from all-MiniLM-L6-v2. Run it with --arrow: a model is fastest on batches."""

import sys

import numpy as np
import onnxruntime
import pyarrow as pa
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
ANSWERS = pa.schema([("id", pa.int64()), ("value", pa.list_(pa.float32()))])

settings = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
settings.truncation, settings.padding = Truncation(MOST_TOKENS), Padding()
tokenizer = settings.compile()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1  # There is a worker for each core.
model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)


def embed(texts: list[str]) -> NDArray[np.float32]:
    """The mean of each text's token vectors, scaled to length 1."""
    encoded = tokenizer.encode_batch(texts)
    tokens = np.array([text.ids for text in encoded], np.int64)
    mask = np.array([text.attention_mask for text in encoded], np.int64)
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    sums = (model.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


with pa.ipc.new_stream(sys.stdout.buffer, ANSWERS) as answers:
    for batch in pa.ipc.open_stream(sys.stdin.buffer):
        texts = batch["row"].field("text").to_pylist()
        vectors = embed([text or "" for text in texts])
        values = [None if text is None else vector for text, vector in zip(texts, vectors, strict=True)]
        answers.write_batch(pa.record_batch([batch["id"], values], schema=ANSWERS))
