"""One of Paddle's parameter servers, with predictable values. Usage: ps_server.py RANK PORT...

The ports are those of the whole cluster, in rank order.
Table 0, dense: 10 values that start at 1; w -= 0.5 * grad.
Table 1, sparse: 4 floats a key pulled, 7 pushed, starting at 0; w -= 0.5 * grad; 10 shards.
Table 2, barrier for one trainer.
Table 3, geo: rows of 2, for two trainers.
Table 4, as table 1 but with CtrCommonAccessor: show, click and 3 weights.
It prints its configuration.
"""
import sys

from paddle.base import core

rank, ports = int(sys.argv[1]), [int(port) for port in sys.argv[2:]]

CONFIG = """
server_param { downpour_server_param {
  downpour_table_param {
    table_id: 0 table_class: "MemoryDenseTable" type: PS_DENSE_TABLE
    accessor { accessor_class: "CommMergeAccessor" fea_dim: 10 embedx_dim: 1 }
    common {
      name: "sgd" table_name: "w" trainer_num: 1 sync: false
      params: "Param" dims: DENSE_SHARE initializers: "fill_constant&1.0"
      params: "LearningRate" dims: 1 initializers: "fill_constant&0.5"
    }
  }
  downpour_table_param {
    table_id: 1 table_class: "MemorySparseTable" type: PS_SPARSE_TABLE shard_num: 10
    accessor {
      accessor_class: "SparseAccessor" fea_dim: 6 embedx_dim: 3 embedx_threshold: 0
      embed_sgd_param { name: "SparseNaiveSGDRule" naive { learning_rate: 0.5 initial_range: 0 } }
      embedx_sgd_param { name: "SparseNaiveSGDRule" naive { learning_rate: 0.5 initial_range: 0 } }
    }
  }
  downpour_table_param {
    table_id: 2 table_class: "BarrierTable" type: PS_OTHER_TABLE
    accessor { accessor_class: "CommMergeAccessor" fea_dim: 0 embedx_dim: 0 }
    common { table_name: "barrier" trainer_num: 1 }
  }
  downpour_table_param {
    table_id: 3 table_class: "MemorySparseGeoTable" type: PS_SPARSE_TABLE shard_num: 10
    accessor { accessor_class: "CommMergeAccessor" fea_dim: 100 embedx_dim: 2 }
    common { name: "sum" table_name: "geo" trainer_num: 2 params: "Param" dims: 2 initializers: "fill_constant&0.0" }
  }
  downpour_table_param {
    table_id: 4 table_class: "MemorySparseTable" type: PS_SPARSE_TABLE shard_num: 10
    accessor {
      accessor_class: "CtrCommonAccessor" fea_dim: 5 embedx_dim: 2 embedx_threshold: 0
      embed_sgd_param { name: "SparseNaiveSGDRule" naive { learning_rate: 0.5 initial_range: 0 } }
      embedx_sgd_param { name: "SparseNaiveSGDRule" naive { learning_rate: 0.5 initial_range: 0 } }
    }
  }
  service_param { server_class: "BrpcPsServer" client_class: "BrpcPsClient" service_class: "BrpcPsService" }
} }
"""

block = 10 // len(ports) + 1
share = max(0, min(block, 10 - rank * block))
hosts = [core.PSHost("127.0.0.1", port, index).serialize_to_string() for index, port in enumerate(ports)]
config = CONFIG.replace("DENSE_SHARE", str(share))
print(config, flush=True)
server = core.DistFleetWrapper()
server.init_server(config, hosts, rank, 1, [])
server.run_server("127.0.0.1", ports[rank])
