"""Runs the cases in a container pool: the step passes the container hook and the exec server."""

import contextlib
from dataclasses import replace

from tests.equivalence.comparison import IMAGE_DIGEST, Case, Machine, Result
from tests.integration.agent_harness import MAIN
from tests.integration.container_harness import ContainerPod, allow_image
from warmforge.protocol import pod as layout


class ContainerMachine(Machine):
    def in_pod(self, case: Case, access=MAIN) -> Result:
        self._reset()
        self.operator.grant(access, name_key=self.name_key)
        allow_image(self.operator, access, IMAGE_DIGEST)
        pod = ContainerPod(self.pod_folder, self.operator, self.folder / "volume", **self._pool_settings(case))
        pod.container_prefix = case.container_prefix
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(pod.kill)
            prepared = pod.begin_job({layout.ENV_CPUS: "4"} | self._install_image(case)).prepare()
            assert prepared.returncode == 0, prepared
            self._check_out(case)
            (log := self.folder / "log").write_text("")
            # One stream, as in the run without Warmforge, because two have no order.
            done = pod.run("bash", "-ec", f"exec 2>&1; {case.script}", env={"GITHUB_WORKSPACE": str(self.workspace)})
            output = done.stdout.encode(errors="surrogateescape").decode(errors="replace").replace("\r\n", "\n")
            result = Result(done.returncode, output, self._digests(case.outputs), log.read_text(errors="replace"))
            pod.container_hook("cleanup_job", {})
            closing = pod.hook("COMPLETED")
            return replace(result, log=prepared.stdout + result.log + closing, counts=self._counts(pod))
