<?php

// An application whose items in Laravel's cache all have the tag "products".

declare(strict_types=1);

use Illuminate\Cache\RedisStore;
use Illuminate\Cache\Repository;
use Illuminate\Redis\RedisManager;

require 'Illuminate/Cache/autoload.php';
require 'Illuminate/Redis/autoload.php';
require __DIR__ . '/common.php';

// A new Laravel application has two prefixes: the connection's, which is the argument here, and the cache's.
$redis = new RedisManager(null, 'phpredis', [
    'options' => ['prefix' => $argv[1] ?? ''],
    'default' => ['host' => '127.0.0.1', 'port' => (int) getenv('REDIS_PORT')],
]);
$cache = (new Repository(new RedisStore($redis, 'laravel_cache')))->tags('products');

answer([
    'save' => function (int $first, int $end, int $seconds) use ($cache): void {
        for ($number = $first; $number < $end; $number++) {
            $cache->put("product.$number", "name $number", $seconds);
        }
    },
    'found' => fn (int $first, int $end): int => countIf(
        $first,
        $end,
        fn (int $number): bool => $cache->get("product.$number") === "name $number",
    ),
    'invalidate' => fn (): bool => $cache->flush(),
]);
