import os
import tempfile

# The libraries read these when they are imported: no network, and no trace in the user's caches.
os.environ["HF_HOME"] = tempfile.mkdtemp(prefix="vanilla-transformer-tests-")
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_XET"] = "1"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"
