<?php
// Takes the documents of a collection, oldest first, and prints each one's message. Usage: mongodb-consumer.php URL COLLECTION
$manager = new MongoDB\Driver\Manager($argv[1]);
$take = ['findAndModify' => $argv[2], 'sort' => ['timestamp' => 1, '_id' => 1], 'remove' => true];
while ($document = $manager->executeCommand('app', new MongoDB\Driver\Command($take))->toArray()[0]->value) {
    echo json_encode($document->message), "\n";
}
