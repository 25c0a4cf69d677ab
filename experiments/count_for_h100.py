"""Compile policies for an H100, on a machine without one, and count the cost of a round.

    pip install jax-cuda12-plugin==VERSION jax-cuda12-pjrt==VERSION nvidia-cuda-nvcc-cu12

VERSION is that of jax. This is XLA's real GPU compiler, but nothing runs on a GPU, so the figures
are counts and not speeds. A kernel is charged for reading all of each input and writing all of each
output, but a scatter only for what it writes. How often each loop goes round is measured on the
CPU, in a small block of the same shape. The arguments may name policies, such as `imed`.
"""

import collections
import contextlib
import dataclasses
import math
import re
import sys
import traceback
from unittest import mock

import jax
from baseline import TEN_ARMS, TWO_ARMS
from jax import lax
from jax.experimental import topologies

import klx
from klx._runtime.dispatch import compiler_options
from klx._runtime.driver import ACCELERATOR_LANES
from klx.engines.problem import make_problem
from klx.engines.registry import Thinning, play
from klx.engines.strides.pace import pace_for

HORIZON, FEW_ROUNDS, SMALL_BLOCK = 100_000, 10_000, 1024
KLX = klx.__path__[0]
# From NVIDIA's data sheet of the H100 SXM, in the form of XLA's GpuTargetConfigProto.
LIMITS = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3_350_000_000_000,
    "cuda_compute_capability": "{ major: 9 }",
}


def compiled_text(problem):
    limits = " ".join(f"{name}: {value}" for name, value in LIMITS.items())
    target = f'gpu_device_info {{ {limits} }} platform_name: "CUDA" dnn_version_info {{ major: 9 }}'
    card = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    place = jax.sharding.SingleDeviceSharding(card.devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place),
        jax.eval_shape(lambda x: x, problem),
    )
    program = jax.jit(play, compiler_options=compiler_options("gpu"))
    return program.lower(shapes).compile().as_text()


def size_of(shapes):
    total = 0
    for bits, sides in re.findall(r"(?:pred|[suf](\d+))\[([\d,]*)\]", shapes):
        total += int(bits or 8) // 8 * math.prod(map(int, filter(None, sides.split(","))))
    return total


def loops_of(text):
    """Kernels and bytes for one pass of each loop that `watched` named, its inner loops aside."""
    bodies = {block.split()[0][1:]: block for block in text.split("\n\n") if block.startswith("%")}
    costs = {}
    for body, scope in re.findall(r' while\(.*body=%([\w.\-]+).*op_name="[^"]*(loop_\d+)', text):
        sizes, kernels, traffic = {}, 0, 0
        for name, shapes, kind, rest in re.findall(r"%(\S+) = (.*?) ([\w\-]+)\((.*)", bodies[body]):
            sizes[name] = size_of(shapes)
            if kind in ("fusion", "copy", "custom-call", "sort"):
                inputs = sum(map(sizes.get, re.findall(r"%([\w.\-]+)", rest.split(")")[0])))
                moved = 2 * (inputs - sizes[name]) if "scatter" in name else inputs + sizes[name]
                kernels, traffic = kernels + 1, traffic + moved
        costs[scope] = kernels, traffic
    return costs


@contextlib.contextmanager
def watched(passes=None):
    """Name each of klx's loops after the calls that lead to it, and count its `passes`."""

    def watching(loop, place):
        def wrapper(*arguments):
            calls = [(x.filename, x.lineno) for x in traceback.extract_stack()]
            if KLX not in calls[-2][0]:
                return loop(*arguments)
            name = f"loop_{abs(hash(tuple(x for x in calls if KLX in x[0])))}"

            def body(*state):
                if passes is not None:
                    jax.debug.callback(lambda: passes.update([name]))
                return arguments[place](*state)

            with jax.named_scope(name):
                return loop(*arguments[:place], body, *arguments[place + 1 :])

        return wrapper

    jax.clear_caches()
    loops = {"while_loop": watching(lax.while_loop, 1), "fori_loop": watching(lax.fori_loop, 2)}
    with mock.patch.multiple(lax, **loops):
        yield


def report(name, policy, means, horizon, pace):
    arms, key = klx.arms.Bernoulli(means), jax.random.key(0)
    large, small = (
        make_problem(policy, arms, key, horizon, runs, None)._replace(pace=pace)
        for runs in (ACCELERATOR_LANES, SMALL_BLOCK)
    )
    if pace:
        lanes = pace.group_of(ACCELERATOR_LANES) * SMALL_BLOCK // ACCELERATOR_LANES
        small = small._replace(pace=dataclasses.replace(pace, least_lanes=lanes))
    with watched(passes := collections.Counter()):
        jax.block_until_ready(jax.jit(play)(small))
        jax.effects_barrier()
    with watched():
        costs = loops_of(compiled_text(large))
    kernels, traffic = (sum(costs[x][i] * passes[x] for x in passes) / horizon for i in (0, 1))
    print(f"{name}: {kernels:.2f} kernels and {traffic / ACCELERATOR_LANES:.1f} bytes a round")
    for loop, count in passes.most_common():
        each = f"{costs[loop][0]} kernels and {costs[loop][1] / ACCELERATOR_LANES:.0f} bytes"
        print(f"    {count:,} passes, each of {each} for a run of the block", flush=True)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # loads the plug-in
    for policy_name in sys.argv[1:] or ("kl_ucb", "imed", "thompson"):
        policy = getattr(klx.policies, policy_name)()
        for name, means in (("two arms", TWO_ARMS), ("ten arms", TEN_ARMS)):
            way, pace = "strides", pace_for(HORIZON, len(means), "gpu")
            if policy_name == "thompson":
                way, pace = "thinning", Thinning.on("gpu")
            report(f"{policy_name}, {name}, {way}", policy, means, HORIZON, pace)
            report(f"{policy_name}, {name}, single rounds", policy, means, FEW_ROUNDS, None)
