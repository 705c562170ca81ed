-- The operations of a store in Redis. An entry is called OWNER:NAME. The keys, after the prefix:
--   data:ENTRY    its bytes, which the server itself deletes when they expire
--   sizes         a hash of each entry's size
--   expiry        all entries, sorted by when they expire
--   owner:OWNER   one owner's entries, sorted likewise
--   owners        the owners, sorted by the size of their entries
--   total         the size of all entries
local prefix, operation = ARGV[1], ARGV[2]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

local function call(command, key, ...)
    return redis.call(command, prefix .. key, ...)
end

local function owner_of(entry)
    return entry:match('^[^:]*')
end

local function count(entry, size)
    call('INCRBY', 'total', size)
    if tonumber(call('ZINCRBY', 'owners', size, owner_of(entry))) <= 0 then
        call('ZREM', 'owners', owner_of(entry))
    end
end

local function renew(entry, lifetime)
    call('PEXPIRE', 'data:' .. entry, lifetime)
    call('ZADD', 'expiry', now + lifetime, entry)
    call('ZADD', 'owner:' .. owner_of(entry), now + lifetime, entry)
end

local operations = {}

function operations.delete(entry)
    call('DEL', 'data:' .. entry)
    call('ZREM', 'expiry', entry)
    call('ZREM', 'owner:' .. owner_of(entry), entry)
    local size = call('HGET', 'sizes', entry)
    if size then
        call('HDEL', 'sizes', entry)
        count(entry, -size)
    end
end

function operations.sweep()
    for _, entry in ipairs(call('ZRANGEBYSCORE', 'expiry', '-inf', now)) do
        operations.delete(entry)
    end
end

function operations.get(entry, lifetime)
    local data = call('GET', 'data:' .. entry)
    if data then
        pcall(renew, entry, lifetime) -- A server that takes no writes can still be read.
    end
    return data
end

function operations.put(entry, lifetime, data, size, capacity)
    -- First, since a full server refuses only a script that has not yet written anything.
    call('SET', 'data:' .. entry, data)
    renew(entry, lifetime)
    if call('HSETNX', 'sizes', entry, size) == 1 then
        count(entry, size)
    end
    operations.sweep()
    while tonumber(call('GET', 'total') or 0) > tonumber(capacity) do
        -- The server's own eviction may have taken any of these keys.
        local owner = call('ZRANGE', 'owners', -1, -1)[1]
        local oldest = owner and call('ZRANGE', 'owner:' .. owner, 0, 0)[1]
        if not oldest then
            break
        end
        operations.delete(oldest)
    end
    return call('EXISTS', 'data:' .. entry)
end

return operations[operation](unpack(ARGV, 3))
