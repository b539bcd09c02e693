"""python -m benchmarks.readers MODULE.FUNCTION JOB_AS_JSON"""

import json
import sys
from importlib import import_module

from benchmarks.readers.job import Job
from benchmarks.readers.sinks import sink_for

module, function = sys.argv[1].split(".")
job = Job(**json.loads(sys.argv[2]))
getattr(import_module(f"benchmarks.readers.{module}"), function)(job, sink_for(job))
