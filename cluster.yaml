# A Ray cluster on AWS for embedpool. docs/cluster.md goes from `ray up cluster.yaml` to the report.
# Its shared storage is S3. Before the first start, make the two instance profiles with the rights that the
# page lists, and put in an image for your region.
cluster_name: embedpool
auth_mode: token
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  # Runs the job's driver and no tasks, so that a worker that runs out of memory cannot take the job with it.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: r7i.xlarge
      IamInstanceProfile: {Name: embedpool-head}
      <<: &every_node
        # Any Ubuntu image with NVIDIA's driver 580 or later (CUDA 13);
        # docs/cluster.md has the command that finds the current one.
        ImageId: ami-REPLACE-ME
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}

  cpu_worker:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      <<: *every_node
      InstanceType: m7a.4xlarge
      IamInstanceProfile: {Name: embedpool-worker}

  # A lost spot node costs only the shards that it was working on. For on-demand nodes, delete InstanceMarketOptions.
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *every_node
      InstanceType: g6.2xlarge
      IamInstanceProfile: {Name: embedpool-worker}
      InstanceMarketOptions: {MarketType: spot}

# The dependencies are installed from the checkout's pins, which include the `all` extra.
# The code itself travels with each job.
file_mounts:
  ~/requirements.txt: requirements.txt
  ~/requirements-gpu.txt: requirements-gpu.txt

setup_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=600 update -qq
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -qq -y build-essential python3-venv
  - python3 -m venv ~/launcher && ~/launcher/bin/pip install --quiet uv==0.14.1
  # Ray refuses a node whose Python differs from the head's, even in the patch version.
  - ~/launcher/bin/uv venv --allow-existing --python 3.14.11 ~/embedpool
  - ~/launcher/bin/uv pip install --compile-bytecode --python ~/embedpool --requirements ~/requirements.txt
  - >-
    if nvidia-smi -L; then
    ~/launcher/bin/uv pip install --compile-bytecode --python ~/embedpool --requirements ~/requirements-gpu.txt; fi
  - grep -q embedpool/bin ~/.bashrc || echo 'export PATH=~/embedpool/bin:$PATH' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# The dashboard, which also takes jobs, listens on loopback. `ray dashboard cluster.yaml` reaches it over SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
