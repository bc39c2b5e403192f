from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("runs", "0013_index_tasks")]
    operations = [
        migrations.AlterModelTable("Measurement", "runs_measurement"),
        migrations.RenameModel("Measurement", "MeasurementRow"),
        migrations.RenameModel("Packed", "CachedArrays"),
        migrations.RenameModel("Column", "BackfilledGrader"),
        migrations.AlterModelTable("Step", "runs_step"),
        migrations.RenameModel("Step", "StepRow"),
        migrations.RenameModel("Origin", "OriginRow"),
        migrations.AlterModelTable("Words", "runs_words"),
        migrations.RenameModel("Words", "SearchText"),
        migrations.RenameModel("Action", "PlayAction"),
        migrations.RenameField("Run", "trouble", "status_message"),
        migrations.RenameField("Rollout", "world_seed", "environment_seed"),
    ]
