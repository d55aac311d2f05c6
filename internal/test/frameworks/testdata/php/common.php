<?php

// What the PHP applications share. The package's doc.go describes how the tests talk to them.

declare(strict_types=1);

/**
 * Answers each line of input with what its verb returns.
 *
 * @param array<string, callable(int...): mixed> $verbs
 */
function answer(array $verbs): void
{
    while (($line = fgets(STDIN)) !== false) {
        $words = explode(' ', trim($line));
        $verb = $verbs[array_shift($words)];
        echo '= ', $verb(...array_map('intval', $words)), "\n";
    }
}

/**
 * Counts the numbers from $first up to $end that pass a test.
 *
 * @param callable(int): bool $test
 */
function countIf(int $first, int $end, callable $test): int
{
    return count(array_filter(range($first, $end - 1), $test));
}
