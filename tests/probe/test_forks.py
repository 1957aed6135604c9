"""Ranks leave without NCCL's teardown, which is safe only while they leave together."""

import subprocess
import sys

# In a process of its own, because pytest's has threads and must not be forked.
EARLY_AND_LATE = """
import os, time
from cudaenv.probe.forks import run_together

reader, writer = os.pipe()
kept_reader, kept_writer = os.pipe()

def early():
    os.write(writer, str(os.getpid()).encode())

def late():
    other = os.read(reader, 20)
    os.write(kept_writer, other)
    time.sleep(0.3)
    with open(f"/proc/{int(other)}/stat") as stat:
        print(stat.read().rpartition(")")[2].split()[0] != "Z", flush=True)

run_together([early, late])
print(os.path.exists(f"/proc/{int(os.read(kept_reader, 20))}"))
"""


def test_a_fork_stays_until_the_last_is_done_and_no_longer():
    printed = subprocess.check_output([sys.executable, "-c", EARLY_AND_LATE], text=True, timeout=60)
    assert printed.split() == ["True", "False"]
