<?php
// Works through the due members of a Redis sorted set that Spillway fills with
// redisSortedSet({ key, score: (message) => message.dueAt / 1000, sendEarly: true }).
// Usage: php delayed-worker.php HOST PORT KEY
declare(strict_types=1);

[, $host, $port, $key] = $argv;
$redis = new Redis();
$redis->connect($host, (int) $port);

while (true) {
    $due = $redis->zRangeByScore($key, '-inf', sprintf('%.6F', microtime(true)), ['limit' => [0, 100]]);
    if (!$due) {
        usleep(100_000);
        continue;
    }
    foreach ($due as $member) {
        // Several workers may have read this member. It belongs to the one that removes it.
        if ($redis->zRem($key, $member) === 1) {
            $email = json_decode($member, true, flags: JSON_THROW_ON_ERROR)['data'];
            echo "sent to {$email['to']}\n";
        }
    }
}
