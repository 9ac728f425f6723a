<?php
// Works through a memcached queue that Spillway fills with memcached({ key }). Several of these may run at once.
// Usage: php memcached-worker.php HOST PORT KEY
declare(strict_types=1);

[, $host, $port, $key] = $argv;
$memcached = new Memcached();
$memcached->addServer($host, (int) $port);

while (true) {
    $read = $memcached->get("{$key}r", null, Memcached::GET_EXTENDED);
    if (!$read || (int) $read['value'] >= (int) $memcached->get("{$key}w")) {
        usleep(10_000);
        continue;
    }
    // With increment, two workers that race for the last message would also claim a slot that is not filled yet.
    $slot = (int) $read['value'] + 1;
    if (!$memcached->cas($read['cas'], "{$key}r", (string) $slot)) {
        continue;
    }
    $value = $memcached->get("{$key}{$slot}");
    if ($value === false) {
        continue;
    }
    $memcached->delete("{$key}{$slot}");
    $email = json_decode($value, true, flags: JSON_THROW_ON_ERROR);
    echo "sent to {$email['to']}\n";
}
