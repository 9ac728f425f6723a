<?php
// Works through a RabbitMQ queue that Spillway fills with rabbitmq({ queue }).
// Usage: AMQP_USER=... AMQP_PASSWORD=... php rabbitmq-worker.php HOST PORT QUEUE
declare(strict_types=1);

// Debian's php-amqplib. With Composer, require vendor/autoload.php.
require 'PhpAmqpLib/autoload.php';

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;

[, $host, $port, $queue] = $argv;
$connection = new AMQPStreamConnection($host, (int) $port, getenv('AMQP_USER'), getenv('AMQP_PASSWORD'));
$channel = $connection->channel();
$channel->queue_declare($queue, durable: true, auto_delete: false);
$channel->basic_qos(0, 100, false);

$channel->basic_consume($queue, callback: function (AMQPMessage $message): void {
    // A repeated message has the same message_id: record it with your work if that must not happen twice.
    $email = json_decode($message->getBody(), true, flags: JSON_THROW_ON_ERROR);
    echo "sent {$message->get('message_id')} to {$email['to']}\n";
    $message->ack();
});

while ($channel->is_consuming()) {
    $channel->wait();
}
