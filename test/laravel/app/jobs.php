<?php
namespace App\Jobs;

use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Queue\InteractsWithQueue;
use Illuminate\Queue\SerializesModels;

function ran(mixed $value): void
{
    echo 'ran ', json_encode($value, JSON_THROW_ON_ERROR, 1000), "\n";
}

class Text
{
    public function handle($job, $data): void
    {
        ran($data);
        $job->delete();
    }
}

/** As `artisan make:job` writes one. */
class Send implements ShouldQueue
{
    use InteractsWithQueue, Queueable, SerializesModels;

    public function __construct(public mixed $to, protected mixed $subject, private readonly mixed $body)
    {
    }

    public function handle(): void
    {
        ran(['to' => $this->to, 'subject' => $this->subject, 'body' => $this->body]);
    }
}

/** With no SerializesModels, PHP itself fills in the properties. */
class Bare implements ShouldQueue
{
    public function __construct(public mixed $to, protected mixed $subject, private readonly mixed $body)
    {
    }

    public function handle(): void
    {
        ran(get_object_vars($this));
    }
}

class Flaky implements ShouldQueue
{
    use InteractsWithQueue;

    public int $account;

    public function handle(): void
    {
        ran([(string) $this->account, $this->attempts()]);
        throw new \RuntimeException('out of paper');
    }
}
