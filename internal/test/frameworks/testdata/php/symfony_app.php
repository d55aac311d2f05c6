<?php

// An application whose items in Symfony's cache all have the tag "products".

declare(strict_types=1);

use Symfony\Component\Cache\Adapter\RedisTagAwareAdapter;

require 'Symfony/Component/Cache/autoload.php';
require __DIR__ . '/common.php';

$redis = RedisTagAwareAdapter::createConnection('redis://127.0.0.1:' . getenv('REDIS_PORT'));
$cache = new RedisTagAwareAdapter($redis, $argv[1] ?? '');

answer([
    'save' => function (int $first, int $end, int $seconds) use ($cache): void {
        for ($number = $first; $number < $end; $number++) {
            $item = $cache->getItem("product.$number")->set($number)->tag('products')->expiresAfter($seconds);
            $cache->save($item) || throw new RuntimeException("item $number was not saved");
        }
    },
    'found' => fn (int $first, int $end): int => countIf(
        $first,
        $end,
        fn (int $number): bool => $cache->getItem("product.$number")->get() === $number,
    ),
    'invalidate' => fn (): bool => $cache->invalidateTags(['products']),
]);
