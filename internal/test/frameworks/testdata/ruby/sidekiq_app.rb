# frozen_string_literal: true

# An application on Sidekiq. The package's doc.go describes how the tests talk to it.

require 'sidekiq'
require 'sidekiq/api'

# Moves the clock of this process.
module ShiftedClock
  def now
    super + Integer(ENV.fetch('CLOCK_SHIFT'))
  end
end
Time.singleton_class.prepend(ShiftedClock)

Redis.silence_deprecations = true
Sidekiq.redis = { url: "redis://127.0.0.1:#{ENV.fetch('REDIS_PORT')}" }
Sidekiq.logger.level = Logger::ERROR
Sidekiq.options[:poll_interval_average] = 0.2

# The application's one job.
class MailJob
  include Sidekiq::Worker
  sidekiq_retry_in { 3600 }

  def perform(number, _body)
    raise 'the mail server is down' if File.exist?('broken')

    File.write('runs', "#{number}\n", mode: 'a')
  end
end

# What a test may ask.
module Verbs
  BODY = 'x' * 200
  STATES = {
    'waiting' => Sidekiq::Queue, 'scheduled' => Sidekiq::ScheduledSet,
    'retrying' => Sidekiq::RetrySet, 'failed' => Sidekiq::DeadSet
  }.freeze

  module_function

  def add(first, last, options = {})
    args = (Integer(first)...Integer(last)).map { |number| [number, BODY] }
    Sidekiq::Client.push_bulk({ 'class' => MailJob, 'args' => args }.merge(options)).size
  end

  def schedule(first, last, seconds) = add(first, last, 'at' => Time.now.to_f + Integer(seconds))

  def add_without_retries(first, last) = add(first, last, 'retry' => 0)

  def count(state) = STATES.fetch(state).new.size

  def retry = Sidekiq::DeadSet.new.retry_all
end

unless Sidekiq.server?
  $stdout.sync = true
  $stdin.each_line { |line| puts "= #{Verbs.public_send(*line.split)}" }
end
