<?php
$database = getenv('APP_STORAGE') . '/failed.sqlite';
(new PDO("sqlite:$database"))->exec('CREATE TABLE IF NOT EXISTS failed_jobs (id INTEGER PRIMARY KEY,
    uuid TEXT NOT NULL UNIQUE, connection TEXT, queue TEXT, payload TEXT, exception TEXT, failed_at TEXT)');

return [
    'app.providers' => [
        Illuminate\Bus\BusServiceProvider::class,
        Illuminate\Cache\CacheServiceProvider::class,
        Illuminate\Database\DatabaseServiceProvider::class,
        Illuminate\Filesystem\FilesystemServiceProvider::class,
        Illuminate\Foundation\Providers\ConsoleSupportServiceProvider::class,
        Illuminate\Queue\QueueServiceProvider::class,
        Illuminate\Redis\RedisServiceProvider::class,
    ],
    'cache' => ['default' => 'array', 'stores' => ['array' => ['driver' => 'array']]],
    'logging' => [
        'default' => 'stderr',
        'channels' => ['stderr' => ['driver' => 'single', 'path' => 'php://stderr']],
        'deprecations' => 'null',
    ],
    'database' => [
        'default' => 'sqlite',
        'migrations' => 'migrations',
        'connections' => ['sqlite' => ['driver' => 'sqlite', 'database' => $database]],
        'redis' => [
            'client' => 'phpredis',
            'options' => ['prefix' => 'shop_database_'],
            'default' => ['host' => '127.0.0.1', 'port' => (int) getenv('REDIS_PORT')],
        ],
    ],
    'queue' => [
        'default' => 'redis',
        'connections' => [
            'redis' => ['driver' => 'redis', 'queue' => 'default', 'block_for' => (int) getenv('BLOCK_FOR') ?: null],
        ],
        'failed' => ['driver' => 'database-uuids', 'database' => 'sqlite', 'table' => 'failed_jobs'],
    ],
];
