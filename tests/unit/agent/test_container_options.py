import pytest

from warmforge.protocol.container_options import (
    ContainerOptions,
    PoolOffer,
    UnsupportedOption,
    parse_container,
    split_arguments,
)

OFFER = PoolOffer(gpus=2, shared_memory_bytes=1 << 30, architecture="amd64", mounts=["/data/"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", []),
        (" a \t b ", ["a", "b"]),
        ('"a  b" c', ["a  b", "c"]),
        ("'a b'", ["'a", "b'"]),
        ('a"b c"d ""', ["ab cd", ""]),
        (r"a\b a\\b a\"b", [r"a\b", r"a\\b", 'a"b']),
        (r'"a\\" b', ["a\\", "b"]),
        ('"a""b c"', ['a"b c']),
        ("$x;`y` *", ["$x;`y`", "*"]),
    ],
)
def test_a_command_line_splits_as_in_dotnet(text, words):
    assert split_arguments(text) == words


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--rm -it --init --name x -w /src --ipc=host --runtime nvidia --platform linux/x86_64 -p 80:80", {}),
        ("--gpus all\n--shm-size=1g\n", {}),
        ("--gpus 2 --shm-size 1024MB --privileged=false", {}),
        ("--gpus 1", {"visible_gpus": "0"}),
        ("--gpus device=1", {"visible_gpus": "1"}),
        ("--gpus '\"device=1,0\"'", {"visible_gpus": "1,0"}),
        (r"--gpus all,\"capabilities=compute,utility\"", {}),
        ('-e A=1 --env "B=x y=z" -eC=', {"environment": {"A": "1", "B": "x y=z", "C": ""}}),
        ("--env=D -ie E=5", {"environment": {"D": None, "E": "5"}}),
        ("-u 1001:121", {"user": "1001:121"}),
        ("--ulimit memlock=-1 --ulimit nofile=10:20", {"ulimits": {"memlock": (-1, -1), "nofile": (10, 20)}}),
        ("-v /scratch -v name:/named:ro -v /mnt/data:/data:ro", {"folders": ["/scratch", "/named"]}),
        ("--cpus 1", {"notes": ["The pool's own limits apply in place of --cpus."]}),
    ],
)
def test_what_is_honoured_or_harmless(options, expected):
    assert parse_container(options, offer=OFFER) == ContainerOptions(**expected)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--privileged", "`--privileged`: no container of this pool is privileged. Remove it, or run the job on a"),
        ("--device=/dev/kfd", "pool's resources"),
        ("--cap-add SYS_PTRACE", "`--cap-add`"),
        ("-h name", "`-h`"),
        ("--gpus 3", "get 2 GPUs"),
        ("--gpus device=2", "get 2 GPUs"),
        ("--gpus device=GPU-3a23c669", "Kubernetes chooses"),
        ("--gpus many", "not a request for GPUs"),
        ("--shm-size lots", "not a size"),
        ("--shm-size", "no value"),
        ("-e A=b c", "double quotes"),
        ("-e =b", "no name"),
        ("--ulimit files=1", "not a known limit"),
        ("--platform linux/arm64", "linux/amd64"),
        ("--ipc container:db", "no other container"),
        ("-v /var/run/docker.sock:/var/run/docker.sock", "no Docker daemon"),
        pytest.param("-e A=" + "x" * (1 << 17), "longer than", id="long"),
    ],
)
def test_what_is_refused(options, said):
    with pytest.raises(UnsupportedOption) as refusal:
        parse_container(options, offer=OFFER)
    assert said in str(refusal.value)


def test_volumes_and_ports():
    assert parse_container("", ["cache:/cache"], ["80", "127.0.0.1:8080:80/tcp"]).folders == ["/cache"]
    with pytest.raises(UnsupportedOption, match="podTemplate"):
        parse_container("", ["/home/me:/src"])
    with pytest.raises(UnsupportedOption, match="not a port"):
        parse_container("", ports=["http"])


def test_gpus_are_checked_only_against_a_known_pool():
    assert parse_container("--gpus all --shm-size 1t") == ContainerOptions()
    with pytest.raises(UnsupportedOption, match="get no GPUs"):
        parse_container("--gpus all", offer=PoolOffer(gpus=0))


def test_more_shared_memory_than_the_job_has_memory_is_only_noted():
    (note,) = parse_container("--shm-size 1.5g", offer=OFFER).notes
    assert "1024 MiB" in note
