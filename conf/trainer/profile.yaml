profiler: simple # the time spent in each of Lightning's hooks
