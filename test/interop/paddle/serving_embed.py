"""Usage: serving_embed.py PORT CONFIG < FEED. One predict() by Paddle Serving's client, with int64 inputs as JSON."""
import json
import sys

import numpy as np
from paddle_serving_client import Client

client = Client()
client.load_client_config(sys.argv[2])
client.connect([f"127.0.0.1:{sys.argv[1]}"])
feed = {name: np.array(values, "int64") for name, values in json.load(sys.stdin).items()}
result = client.predict(feed=feed, fetch=["last_hidden_state"], batch=True)
print(json.dumps(result["last_hidden_state"].tolist()))
