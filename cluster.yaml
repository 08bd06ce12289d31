# A Ray cluster on your own GPU machines. Fill in the four values under `provider` and `auth`, then, from
# this folder:
#
#   ./run ray up cluster.yaml
#   ./run ray submit cluster.yaml sweeps/kv.py
#
# Each machine needs sshd, rsync, Python 3.10 to 3.13 (the same on all) with venv, and an NVIDIA driver.
# See docs/guides/clusters.md.
cluster_name: raysweep

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS_1, WORKER_ADDRESS_2]  # or [], for one machine

auth:
  ssh_user: SSH_USER
  ssh_private_key: ~/.ssh/id_ed25519  # Ray copies it to the head, so use one that opens only these machines

# `ray up` gives every node the token in ~/.ray/auth_token, and makes one if there is none.
auth_mode: token

# Not the whole folder: Ray reads every file of a mount, .venv and runs included.
file_mounts:
  ~/raysweep/orchestrator: ./orchestrator
  ~/raysweep/tasks: ./tasks
  ~/raysweep/sweeps: ./sweeps
  ~/raysweep/scripts: ./scripts
  ~/raysweep/pyproject.toml: ./pyproject.toml
  ~/raysweep/requirements.lock: ./requirements.lock
  ~/raysweep/README.md: ./README.md
  ~/raysweep/LICENSE: ./LICENSE
  # `ray submit` copies only the sweep file, to the head's home. Put the modules that it imports beside it:
  # ~/my_model.py: ./my_model.py
rsync_exclude: [__pycache__]

setup_commands:
  - ~/raysweep/scripts/setup-node
  # For the Paddle study:
  # - python -m tasks.cinn.setup --gpu

# `ray stop` ends every Ray of this user on the machine. Workers of a local provider join only under the first
# autoscaler. Ray's memory monitor would kill a slot where the kernel kills just the trial.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=0 RAY_memory_monitor_refresh_ms=0 RAY_worker_niceness=0 PYTHONWARNINGS=
    ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    RAY_memory_monitor_refresh_ms=0 RAY_worker_niceness=0 PYTHONWARNINGS=
    ray start --address=$RAY_HEAD_IP:6379
