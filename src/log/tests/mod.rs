mod damage;
mod power_loss;
mod schedule;
