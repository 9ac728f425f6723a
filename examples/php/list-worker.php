<?php
// Works through a Redis list that Spillway fills with redisList({ key, command: 'LPUSH' }).
// Usage: php list-worker.php HOST PORT KEY
declare(strict_types=1);

[, $host, $port, $key] = $argv;
$redis = new Redis();
$redis->connect($host, (int) $port);

while (true) {
    // LPUSH adds on the left, so the oldest message is on the right.
    $popped = $redis->brPop([$key], 5);
    if (!$popped) {
        continue;
    }
    $email = json_decode($popped[1], true, flags: JSON_THROW_ON_ERROR);
    echo "sent to {$email['to']}\n";
}
