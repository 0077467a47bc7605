import os

import uvicorn

from examples.support_chat.app import app

port = int(os.environ.get("PORT", 8500))
print(f"The support chat is at http://127.0.0.1:{port}", flush=True)
uvicorn.run(app, port=port, log_level="warning")
