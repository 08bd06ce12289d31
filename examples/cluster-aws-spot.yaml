# A head without a GPU, and up to eight spot GPU workers that come and go with the sweep.
#
# NOT RUN: this file is only checked against Ray's schema. It needs boto3, AWS credentials and an image, and it
# costs money until `ray down`. Use it from the project's root, as you would cluster.yaml.
cluster_name: raysweep-spot
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu
auth_mode: token

head_node_type: head
available_node_types:
  head:  # on demand, since it holds the run folder
    resources: {CPU: 4}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image IMAGE_ID  # Ubuntu 24.04 with an NVIDIA driver, in your region
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    # From these, raysweep knows which requests are worth waiting for.
    resources: {CPU: 8, GPU: 1, "accelerator_type:A10G": 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/raysweep/orchestrator: ./orchestrator
  ~/raysweep/tasks: ./tasks
  ~/raysweep/sweeps: ./sweeps
  ~/raysweep/scripts: ./scripts
  ~/raysweep/pyproject.toml: ./pyproject.toml
  ~/raysweep/requirements.lock: ./requirements.lock
  ~/raysweep/README.md: ./README.md
  ~/raysweep/LICENSE: ./LICENSE
rsync_exclude: [__pycache__]

setup_commands:
  - sudo apt-get update && sudo apt-get install -y python3-venv python3-dev gcc
  - ~/raysweep/scripts/setup-node
head_setup_commands:
  - python -m pip install boto3

head_start_ray_commands:
  - ray stop
  - >-
    RAY_memory_monitor_refresh_ms=0 RAY_worker_niceness=0 PYTHONWARNINGS=
    ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    RAY_memory_monitor_refresh_ms=0 RAY_worker_niceness=0 PYTHONWARNINGS=
    ray start --address=$RAY_HEAD_IP:6379
