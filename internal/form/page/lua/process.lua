-- Follows a page of a scan. Reply: {the server process, whether the key is still there}.
return {process(), redis.call('EXISTS', key)}
