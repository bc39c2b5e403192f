from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("training", "0007_hung_up")]

    operations = [
        migrations.AddField("liveepisode", "turn_count", models.PositiveIntegerField(db_default=0))
    ]
