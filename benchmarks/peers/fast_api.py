"""The peer of load.py: sentence-transformers behind FastAPI, a common deployment."""

import os

import fastapi
import pydantic
import sentence_transformers

app = fastapi.FastAPI()
model = sentence_transformers.SentenceTransformer(os.environ["MODEL"])


class Request(pydantic.BaseModel):
    instances: list[str]


@app.post("/v1/models/default:predict")
def predict(request: Request) -> fastapi.responses.JSONResponse:
    return fastapi.responses.JSONResponse({"predictions": model.encode(request.instances).tolist()})
