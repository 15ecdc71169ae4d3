"""A scripted vLLM gRPC engine, for smg. Usage: python -m benchmarks.peers.grpc_engine PORT SCRIPT MODEL_FOLDER"""

import asyncio
import sys
import time
from pathlib import Path

import grpc
import uvloop
from smg_grpc_proto import vllm_engine_pb2 as pb
from smg_grpc_proto import vllm_engine_pb2_grpc as rpc

from harness import script as scripts


class Engine(rpc.VllmEngineServicer):
    def __init__(self, script_file, model_folder):
        self._script_file, self._model_folder = script_file, model_folder

    async def HealthCheck(self, request, context):
        return pb.HealthCheckResponse(healthy=True)

    async def Abort(self, request, context):
        return pb.AbortResponse()

    async def GetLoads(self, request, context):
        return pb.GetLoadsResponse(dp_rank_count=1, loads=[pb.SchedulerLoad()])

    async def GetServerInfo(self, request, context):
        return pb.GetServerInfoResponse(server_type="vllm-grpc", data_parallel_size=1)

    async def GetModelInfo(self, request, context):
        return pb.GetModelInfoResponse(
            model_path=self._model_folder,
            tokenizer_path=self._model_folder,
            served_model_name=scripts.MODEL,
            is_generation=True,
            max_context_length=scripts.CONTEXT,
            max_req_input_len=scripts.CONTEXT,
            vocab_size=201088,
            model_type="gpt_oss",
            architectures=["GptOssForCausalLM"],
            eos_token_ids=[200002, 199999, 200012],
        )

    async def Generate(self, request, context):
        script, began = scripts.read(self._script_file), time.monotonic()
        ids, prompt_tokens = script.ids, len(request.tokenized.input_ids)
        if request.stream:
            for count, token in enumerate(ids, 1):
                if due := script.due(count):
                    await asyncio.sleep(began + due - time.monotonic())
                chunk = pb.GenerateStreamChunk(token_ids=[token], prompt_tokens=prompt_tokens, completion_tokens=1)
                await context.write(pb.GenerateResponse(chunk=chunk))
            # The real servicer repeats the last delta.
            ids = ids[-1:]
        done = pb.GenerateComplete(
            output_ids=ids, finish_reason="stop", prompt_tokens=prompt_tokens, completion_tokens=len(ids)
        )
        if ids[-1] == scripts.CALL:
            done.matched_token_id = scripts.CALL
        await context.write(pb.GenerateResponse(complete=done))


async def main(port, script_file, model_folder):
    server = grpc.aio.server(options=[("grpc.http2.max_ping_strikes", 0)])
    rpc.add_VllmEngineServicer_to_server(Engine(Path(script_file), model_folder), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
