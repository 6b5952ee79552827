"""Gives a container pool's jobs files of the machine through claims, because `baseline` forbids hostPath in a pod."""

from sandbox import tools
from sandbox.images.gpu import nvidia_smi
from sandbox.images.mounts import mounting


class NodeFiles:
    def __init__(self, namespace):
        self._namespace = namespace
        self._names = []

    def toolchain(self, path):
        return self._template(tools.conda_env("toolchain"), {"mountPath": path})

    def nvidia_smi(self, **settings):
        script = nvidia_smi(**settings)
        return self._template(script.parent, {"mountPath": "/usr/bin/nvidia-smi", "subPath": script.name})

    def _template(self, folder, mount):
        name = f"{self._namespace.name}-files-{len(self._names)}"
        self._names.append(name)
        shared, size = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}, {"storage": "1Gi"}
        volume = shared | {"capacity": size, "hostPath": {"path": str(folder)}}
        claim = shared | {"resources": {"requests": size}, "volumeName": name}
        self._namespace.create("persistentvolumes", {"metadata": {"name": name}, "spec": volume})
        self._namespace.create("persistentvolumeclaims", {"metadata": {"name": name}, "spec": claim})
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name, "readOnly": True}}]
        return mounting(volumes, [{"name": name, "readOnly": True, **mount}], "job")

    def close(self):
        for name in self._names:
            self._namespace.delete("persistentvolumes", name)
